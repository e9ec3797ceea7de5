#!/bin/bash
# Isolated mode and explicit paths keep out every module, plugin and setting that the agent could have planted.
cd /
# The tests run as root, so a link of the agent's would read for it what it cannot.
if find / /dev/shm -xdev -type l -user agent -print0 | xargs -0r realpath -m -- | grep -E '^/(private|tests|root|logs/verifier)(/|$)'; then
  echo "The agent left a link to a private file."
  echo 0 >/logs/verifier/reward.txt
  exit
fi
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 /usr/bin/python3 -I -B -m pytest -q --tb=short -p no:cacheprovider \
  -c /dev/null --rootdir /tests --confcutdir /tests /tests/test_final_state.py
status=$?
echo "pytest exited with status $status"
echo $((status == 0)) >/logs/verifier/reward.txt
