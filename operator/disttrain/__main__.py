from disttrain.cli import main

main(prog_name="disttrain")
