#!/bin/sh
# Stands in for a C compiler and for ar where nothing is linked: it only makes their output files, empty.
for word; do
    case $word in
        # Only Microsoft's compiler takes this.
        "-?") exit 1 ;;
        *.o | *.a) : >>"$word" ;;
    esac
done
