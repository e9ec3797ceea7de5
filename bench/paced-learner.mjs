#!/usr/bin/env node
// Stands in for the learner's Python in asynchronous.mjs. It computes nothing: it replays the turns of script.json in
// the model's folder, with a token for each character, and adds its running totals to TOTALS after each step.
import { once } from 'node:events';
import { appendFile, rename } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { jsonLine } from '../dist/engine/json-lines.js';
import { readJson, writeJson } from '../dist/engine/store/store.js';

const { values: flags } = parseArgs({ strict: false });
const { tasks, step_s, endOfTurn } = await readJson(join(flags.model, 'script.json'));

const totals = { steps: 0, seconds: 0, training_s: 0, sampling_s: 0, request_s: 0 };
const busy = { requests: 0, updates: 0 };
let counted;

function count() {
  const now = performance.now() / 1000;
  const seconds = now - (counted ?? now);
  counted = now;
  totals.seconds += seconds;
  totals.training_s += seconds * busy.updates;
  totals.sampling_s += seconds * Math.min(1, busy.requests);
  totals.request_s += seconds * busy.requests;
}

async function work(kind, seconds) {
  count();
  busy[kind]++;
  await sleep(1000 * seconds);
  count();
  busy[kind]--;
}

/** A task's episodes take its trials in turn. Each command names its trial, so the prompt says where an episode is. */
const started = tasks.map(() => 0);
async function reply(prompt) {
  const task = /Task (\d+)/.exec(prompt)[1];
  const earlier = [...prompt.matchAll(/echo (\d+)/g)];
  const trial = earlier[0]?.[1] ?? started[task]++ % tasks[task].length;
  const turn = tasks[task][trial][earlier.length];
  if (!turn) return '<action>done</action>';
  await work('requests', turn.reply_s);
  return `<command>sleep ${turn.command_s.toFixed(2)} && echo ${trial} >>/app/log</command>`;
}

const routes = {
  async '/v1/completions'({ prompt }) {
    const token_ids = [...Buffer.from(await reply(String(Buffer.from(prompt)))), endOfTurn];
    return { choices: [{ token_ids, logprobs: { token_logprobs: token_ids.map(() => 0) }, finish_reason: 'stop' }] };
  },
  async '/train'({ update }) {
    await work('updates', step_s);
    totals.steps++;
    await appendFile(process.env.TOTALS, jsonLine(totals));
    return { updates: update, seconds: step_s };
  },
  '/save': () => ({}),
};

const server = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
  const answer = await routes[request.url](await json(request));
  response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(answer));
});
await once(server.listen(0, '127.0.0.1'), 'listening');
count();
await writeJson(`${flags['ready-file']}.draft`, { port: server.address().port, updates: 0, warnings: [] });
await rename(`${flags['ready-file']}.draft`, flags['ready-file']);
