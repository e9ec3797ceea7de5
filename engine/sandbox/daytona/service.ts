import { setTimeout as sleep } from 'node:timers/promises';
import { AccessError, messageOf } from '../../errors.ts';
import { mustRun } from '../../hosts/commands.ts';

const RATE_LIMIT_TRIES = 8;

export type Sdk = typeof import('@daytona/sdk');

/** It is large and few need it, so it is an optional peer dependency. */
export const loadSdk = (): Promise<Sdk> =>
  import('@daytona/sdk').catch((error) => {
    if (error.code !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw mustRun("The daytona backend needs Daytona's SDK, installed beside tmax.", 'npm install @daytona/sdk@0.216');
  });

export const statusOf = (error: unknown): number | undefined => (error as { statusCode?: number }).statusCode;

/** Only a request that the rate limit turned away is sent again: any other may have run. */
export async function request<T>(send: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await send();
    } catch (error) {
      if (statusOf(error) === 401) throw new AccessError(`Daytona refuses DAYTONA_API_KEY: ${messageOf(error)}`);
      if (statusOf(error) !== 429 || tries === RATE_LIMIT_TRIES) throw error;
      await sleep(250 * 2 ** tries * (1 + Math.random()));
    }
  }
}
