import type { Transcript } from '../agent/outcome.ts';
import { type AssistantMessage, parseObject } from '../models/model.ts';
import type { ScoredEpisode } from './metrics.ts';

interface Step {
  source: 'system' | 'user' | 'agent';
  message: string;
  reasoning_content?: string;
  tool_calls?: { tool_call_id: string; function_name: string; arguments: object; extra?: object }[];
  observation?: { results: { source_call_id?: string; content: string }[] };
}

export interface AgentInfo {
  name: string;
  version: string;
  model_name?: string;
}

/** An episode in Harbor's Agent Trajectory Interchange Format. Undefined if nothing was said, which it cannot hold. */
export function toAtif(id: string, agent: AgentInfo, { messages, tools }: Transcript, episode: ScoredEpisode) {
  const steps: Step[] = [];
  for (const message of messages) {
    const last = steps.at(-1);
    if (message.role === 'assistant') {
      steps.push(agentStep(message));
    } else if (message.role === 'tool' && last?.source === 'agent') {
      const call = last.tool_calls?.find(({ tool_call_id }) => tool_call_id === message.tool_call_id);
      last.observation ??= { results: [] };
      last.observation.results.push({ source_call_id: call?.tool_call_id, content: message.content });
    } else {
      steps.push({ source: message.role === 'system' ? 'system' : 'user', message: message.content });
    }
  }
  if (steps.length === 0) return undefined;
  return {
    schema_version: 'ATIF-v1.7',
    session_id: id,
    agent: { ...agent, tool_definitions: tools },
    steps: steps.map((step, index) => ({ step_id: index + 1, ...step })),
    final_metrics: {
      total_prompt_tokens: episode.usage?.prompt_tokens,
      total_completion_tokens: episode.usage?.completion_tokens,
      total_cost_usd: episode.cost_usd,
      total_steps: steps.length,
    },
  };
}

function agentStep({ content, reasoning_content, tool_calls }: AssistantMessage): Step {
  return {
    source: 'agent',
    message: content,
    reasoning_content,
    tool_calls: tool_calls?.map(({ id, function: call }) => {
      const values = parseObject(call.arguments);
      // The format takes only an object, and a model can write anything.
      const extra = Object.keys(values).length === 0 ? { raw_arguments: call.arguments } : undefined;
      return { tool_call_id: id, function_name: call.name, arguments: values, extra };
    }),
  };
}
