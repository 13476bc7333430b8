"""`--on HOST`: do a command's work on another machine, over ssh. docs/remote.md describes it."""
