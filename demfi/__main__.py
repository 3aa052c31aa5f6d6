from demfi.cli.app import main

main()
