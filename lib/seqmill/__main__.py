from seqmill.cli import main

main()
