"""`python -m dmcep`."""

from dmcep.cli.main import main

main()
