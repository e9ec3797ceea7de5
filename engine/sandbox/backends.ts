import type { SandboxSettings } from '../../schemas/sandbox.ts';
import type { Store } from '../store/store.ts';
import type { Backend } from './sandbox.ts';

/** Each is imported when it is used, so that a run pays only for its own backend's libraries. */
export const backends: Record<SandboxSettings['backend'], (store: Store) => Promise<Backend>> = {
  docker: async (store) => (await import('./docker-backend.ts')).connectDockerBackend(store),
  podman: async (store) => (await import('./docker-backend.ts')).connectPodmanBackend(store),
  apptainer: async (store) => (await import('./apptainer/backend.ts')).connectApptainerBackend(store),
  daytona: async (store) => (await import('./daytona/backend.ts')).connectDaytonaBackend(store),
};
