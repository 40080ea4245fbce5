"""Tasks turn settings, and a seed or a fold, into scaled rows that are split and ready to train on."""
