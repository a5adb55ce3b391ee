"""Each command's arguments. Nothing here imports a command, so that --help is quick."""
