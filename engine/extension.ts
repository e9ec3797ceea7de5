/** The types for your own harness and reward modules. */
export type { Harness, Terminal, Turn } from './agent/harness.ts';
export type { Episode, Outcome, Stop, Transcript } from './agent/outcome.ts';
export type { AssistantMessage, Message, Tool, ToolCall } from './models/model.ts';
export type { CommandResult } from './sandbox/shell.ts';
export type { Reward, RewardInput } from './training/rewards.ts';
