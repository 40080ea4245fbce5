from sweep.cli import app

app(prog_name="sweep")
