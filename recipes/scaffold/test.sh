#!/bin/bash
# Isolated mode and explicit paths keep out every module, plugin and setting that the agent could have planted.
cd /
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 /usr/bin/python3 -I -B -m pytest -q --tb=short -p no:cacheprovider \
  -c /dev/null --rootdir /tests --confcutdir /tests /tests/test_final_state.py
status=$?
echo "pytest exited with status $status"
echo $((status == 0)) >/logs/verifier/reward.txt
