from mpips.cli import main

main()
