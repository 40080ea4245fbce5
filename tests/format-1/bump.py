def bump(x, height=1.0):
    return height / (1 + x * x)
