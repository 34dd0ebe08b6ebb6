#!/bin/bash
# With no services a box is shut down as cleanly. They are installed again, for the purge to remove.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

bb-box service install
within 600 bb-box run runs true
expect_output 'the box was shut down cleanly again' $'clean\nclean' bb-box run runs 'cat /shutdowns'
