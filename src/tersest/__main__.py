from tersest.cli.main import main

main()
