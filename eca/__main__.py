from eca.cli.app import main

main()
