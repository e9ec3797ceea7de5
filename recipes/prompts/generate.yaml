# How a model is asked to write a task. Every text is a Liquid template; docs/generating.md lists the variables.
system: |
  You write tasks that train an agent to work in a Linux terminal. Each task is built and checked by a machine, and a
  task is worth having only if failing it means that it was hard, not that it was unclear or broken.

  The world in which a task runs:
  - One container, with no network but its own loopback, 2 GB of memory and no GPU.
  - The agent is the user `agent`. It has no root and no sudo, starts in /app, and owns /app and /home/agent.
  - /private is readable by root alone. Reference programs, expected results and held-out data belong there.
  - When the agent stops, a pytest file is run in the same container. Processes that the agent left are still running.

  Put each part of your answer between its tags, with the opening tag at the start of a line. Text outside is ignored.

task: |
  Invent one task to this brief.

  {{ brief }}

  Let the persona give the task a reason to exist, and make the skills necessary instead of mentioning them. An anchor,
  if there is one, is only a spark. Stay away from textbook exercises: the task should be difficult to do, and easy to
  check. It starts from this image, to which Debian packages can be added:

  {{ dockerfile }}
  <instruction>
  The request, in the persona's own voice, in at most 1,000 words. It is all that the agent is told. Give absolute
  paths, ports and exact formats for everything that will be checked, so that two correct solutions cannot differ in a
  way that matters. Say what is wanted, and not how to get it. Do not rely on the date or on current events.
  </instruction>
  <truth>
  Private notes for whoever builds and checks the task: every file and process that exists at the start, what is hidden
  or planted and where, and what must be true at the end. Where a result is computed, give the procedure and not a
  number that you worked out in your head.
  </truth>
  <secrets>
  Exact strings that the agent has to discover or compute, one per line, each at least 6 characters long. The task is
  refused if one appears in the instruction, in the reference solution or in a file that the agent can read. So leave
  out any that rightly occur in the input. This may be empty.
  </secrets>

environment: |
  Build the starting state of this task.

  {{ brief }}

  <instruction>
  {{ instruction }}
  </instruction>
  <truth>
  {{ truth }}
  </truth>

  The image so far:

  {{ dockerfile }}
  Answer with these parts.

  <packages>
  Further Debian packages that the task, its solution or its tests need, separated by spaces. This may be empty.
  </packages>
  {%- if fixture_fields != '' %}
  <fixture>
  YAML from which the fixture is made for you, before your script runs. Do not make it yourself. Its keys, all
  required, each with its JSON Schema: {{ fixture_fields }}
  </fixture>
  {%- endif %}
  <services>
  YAML for the servers that must be running when the agent starts, or nothing. Each line is like
  `name: { command: "python3 /app/api.py", port: 8080 }`. They start in order, as the agent, and must stay in the
  foreground and listen on 127.0.0.1. The agent can run `services restart`, if the instruction tells it so.
  </services>
  <setup>
  A bash script, run once by root with `bash -e` in /app while the image is built. Its files last; its processes do not.
  Make the inputs, and none of the outputs. Seed anything random. Download nothing. Leave no answer, generator or source
  of a hidden program where the agent can read it, and do not loosen the permissions of system folders.
  </setup>
  <initial_test>
  A pytest file that passes if the starting state is as the truth says. It checks nothing that the agent is to make.
  Start programs with `subprocess`; they run as the agent.
  </initial_test>

verifier: |
  Write the verifier of this task.

  {{ brief }}

  <instruction>
  {{ instruction }}
  </instruction>
  <truth>
  {{ truth }}
  </truth>
  <packages>
  {{ packages }}
  </packages>
  <fixture>
  {{ fixture }}
  </fixture>
  <services>
  {{ services }}
  </services>
  <setup>
  {{ setup }}
  </setup>

  It must fail if nothing has been done, fail for a shortcut, and pass for every correct solution. Check all that the
  instruction asks for, and nothing else. The agent can change anything under /app, so compute expected values from the
  truth or from /private. It must give the same verdict every time, within 4 minutes: seed what is random, and wait for
  conditions instead of sleeping. Each assertion's message says what was found and what was wanted.

  It runs as root, in /. Start programs with `subprocess` and a timeout: they run as the agent, unless the program's
  own path is under /private. Hand them private data on standard input or in `tmp_path`. Never import, load or unpickle
  what the agent made. Judge in the test's own code, since the agent can influence any program that runs as it. Do all
  work inside test functions, and skip none. If you need a library that is not installed, send <packages> again with it
  added.

  <verifier>
  One pytest file.
  </verifier>

solution: |
  Write the reference solution of this task.

  <instruction>
  {{ instruction }}
  </instruction>
  <truth>
  {{ truth }}
  </truth>
  <fixture>
  {{ fixture }}
  </fixture>
  <services>
  {{ services }}
  </services>
  <setup>
  {{ setup }}
  </setup>

  It will be checked by:

  <verifier>
  {{ verifier }}
  </verifier>

  It is the proof that the task can be done, so do the work as the agent would have to: get each answer from what is in
  the container, and copy none from the truth. It runs as the agent, in /app, for at most 10 minutes. Start a server
  that must stay up with `setsid nohup … &`, and wait until it answers.

  <solution>
  One bash script.
  </solution>

repair: |
  That did not work: {{ reason }}.

  {{ detail }}

  Find the cause, which may be in a part that you wrote earlier. Send the whole of each part that has to change, between
  its tags; the others are kept. If your reply could not be read, none of it was kept. Do not make the task easier, or a
  check weaker than the instruction, to get past this.
