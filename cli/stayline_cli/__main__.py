from stayline_cli.main import main

main(prog_name="stayline")
