#!/bin/bash
# Follows tools.sh in a box that is about to join BB, whose daemon needs npm and Node 22.19 or later.
# A box that was made before the first standard build has neither.

is_enough() { command -v npm && printf 'v22.19\n%s\n' "$(node --version)" | sort --version-sort --check; }

# One that the box's owner put in the same place stays.
if [[ -e /usr/local/bin/node ]] || is_enough &>/dev/null; then exit; fi
strictly install_node
