"""How large a grid may be. Each limit is well above real use, and docs/grids.md lists them all."""

# A grid as written
MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000  # in lists and ranges, and as many keys
MAX_AXES = 100
MAX_NESTING = 8  # of axes within named cases

# A grid once it is expanded
MAX_CELLS = 1_000_000
MAX_RUNS = 10_000_000
MAX_CURVE_POINTS = 1_000_000_000  # recorded epochs over all runs
MAX_TABLE_SPLITS = 100_000

# One cell
MAX_SEEDS = 1_000_000
MAX_SEED = 2**32 - 1
MAX_FOLDS = 1000
MAX_WIDTH = 8192
MAX_DEPTH = 64
MAX_PARAMS = 100_000_000
MAX_EPOCHS = 100_000_000
MAX_STEPS = 2_000_000_000  # Optax counts them in 32 bits
MAX_RECORDS = 1_000_000  # recorded epochs of one run

# Generated data
MAX_ROWS = 100_000_000
MAX_SAMPLES = 100_000  # of one signal
MAX_CLASSES = 1000
MAX_FREQUENCIES = 100  # of one class
MAX_DEGREE = 32
