import type { Conversation, Model } from '../models/model.ts';

/**
 * Gives each episode to the replica with the fewest requests under way, and keeps it there, where its
 * prefix is cached. Replicas that tie take turns.
 */
export function balanced(models: Model[]): Model {
  const replicas = models.map((model) => ({ model, requests: 0, chosenAt: 0 }));
  let choices = 0;
  return (tools, sampling) => {
    let chosen: { replica: (typeof replicas)[number]; conversation: Conversation } | undefined;
    // The choice waits for the first request, since a sandbox may take minutes to open.
    const choose = () => {
      const replica = replicas.reduce((a, b) => ((b.requests - a.requests || b.chosenAt - a.chosenAt) < 0 ? b : a));
      replica.chosenAt = ++choices;
      return { replica, conversation: replica.model(tools, sampling) };
    };
    return {
      get sequence() {
        chosen ??= choose();
        return chosen.conversation.sequence;
      },
      async reply(messages, signal) {
        chosen ??= choose();
        const { replica, conversation } = chosen;
        replica.requests++;
        return conversation.reply(messages, signal).finally(() => replica.requests--);
      },
    };
  };
}
