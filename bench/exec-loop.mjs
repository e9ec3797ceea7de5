import { SUBMIT } from '../test/support/model-server.mjs';
import { withContainer } from './engine.mjs';

/** A peer: a plain loop with one API exec per command, and no workflow engine or store. It gives the reward. */
export const execLoopEpisode = (model, { instruction, test, user }) =>
  withContainer(async (exec) => {
    const messages = [{ role: 'user', content: instruction }];
    for (let command; command !== SUBMIT; ) {
      const response = await fetch(`${model.base_url}/chat/completions`, {
        method: 'POST',
        body: JSON.stringify({ messages }),
      });
      const { message } = (await response.json()).choices[0];
      const [call] = message.tool_calls;
      command = JSON.parse(call.function.arguments).command;
      const { output, exitCode } = await exec(command, user);
      messages.push(message, { role: 'tool', tool_call_id: call.id, content: `${output}\n(exit_code=${exitCode})` });
    }
    return Number((await exec(`mkdir -p /logs/verifier; ${test}; cat /logs/verifier/reward.txt`)).output);
  });
