import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parse } from 'smol-toml';
import { expect, test } from 'vitest';
import { commands } from '../support/model-server.mjs';
import { BASE_IMAGE, byTask, project, serve, solving } from '../support/project.ts';

const RECORD = {
  description: 'Copy the number.',
  truth: 'It is 42.',
  domain: 'security',
  primitive_skills: ['Hashing'],
  scenario: 'an auditor',
  language: 'C++',
  task_complexity: 'short task (a few commands)',
  command_complexity: 'bash, code, and system services (anything)',
  anchor: null,
};

// The base image has no Python, so this stands in for `python3 -m pytest FILE`, and runs the file as a shell script.
const DEFINITION = `Bootstrap: docker
From: ${BASE_IMAGE}

%files
    /scratch/corpus/task_000001/fixtures/deep/number /app/fixtures/deep/number

%post
    cat >/usr/local/bin/python3 <<'END'
#!/bin/sh
exec sh -e "$4"
END
    chmod +x /usr/local/bin/python3

%environment
    export GREETING="hello there" # for the agent
    export PATH=/opt/tools:$PATH

%startscript
    touch /tmp/started
`;

const theirs = (name, record = RECORD, definition = DEFINITION) => ({
  [`tasks/${name}/task.json`]: JSON.stringify(record),
  [`tasks/${name}/container.def`]: definition,
  [`tasks/${name}/test_final_state.py`]:
    'test "$(cat /home/user/answer)" = "42 hello there /opt/tools"; test -e /tmp/started',
  [`tasks/${name}/fixtures/deep/number`]: '42',
  [`tasks/${name}/solutions/summary.json`]: '{}',
});

test("TMax's and Endless Terminals' folders are converted, built and graded", async () => {
  const answer = 'echo $(cat /app/fixtures/deep/number) $GREETING $(echo $PATH | cut -d: -f1) >answer';
  const server = await serve((request) => commands(request.task.includes('Copy') ? answer : 'true')(request));
  const folder = await project({
    ...theirs('solved'),
    ...theirs('failed', { description: 'Do nothing.', truth: '' }),
    ...solving(server.model),
  });
  await folder.write(theirs('endless', RECORD, 'Bootstrap: localimage\nFrom: ./ubuntu_22.04.sif\n%post\ntrue\n'));
  await folder.write(theirs('intricate', { ...RECORD, base_image: 'intricate' }));
  const { stages } = await folder.run(
    ...['--set', 'stages.mine.include=[solved, failed]', '--set', 'stages.all={uses: import, from: ./tasks}'],
  );
  expect(byTask(await folder.episodes(stages.solved))).toMatchObject({
    solved: { outcome: { kind: 'graded', reward: 1 } },
    failed: { outcome: { kind: 'graded', reward: 0 } },
  });
  const read = (path) => readFile(join(stages.all.dir, path), 'utf8');
  expect({ ...parse(await read('solved/task.toml')).metadata }).toEqual({
    domain: 'security',
    primitive_skills: ['Hashing'],
    persona: 'an auditor',
    language: 'cpp',
    task_complexity: 'short',
    command_complexity: 'bash_code_and_services',
    fixture_kind: 'text_only',
    verifier_kind: 'exact_text',
    corpus_kind: 'legacy',
  });
  expect(await read('solved/tests/truth.md')).toBe('It is 42.');
  expect(await read('endless/environment/Dockerfile')).toMatch(/^FROM ubuntu:22.04\n/);
  expect(await read('intricate/environment/Dockerfile')).toMatch(/tesseract-ocr.*COPY post.sh/s);

  await folder.write({
    ...theirs('host-file', RECORD, `${DEFINITION}%files\n/etc/passwd /app/x\n`),
    ...theirs('climbing', RECORD, `${DEFINITION}%files\n/x/fixtures/../task.json /app/x\n`),
    ...theirs('host-script', RECORD, `${DEFINITION}%setup\ntouch ran\n`),
  });
  expect((await folder.run()).error).toMatch(
    /climbing: .*not in the task's.*host-file: .*passwd.*host-script: .*on the host/s,
  );
});
