import { readFile } from 'node:fs/promises';
import { Client, Connection, type TLSConfig } from '@temporalio/client';
import { FatalError, messageOf, UsageError } from '../engine/errors.ts';

/** Read from the variables that the `temporal` command reads. They are for `TEMPORAL_ADDRESS`, not for a local server. */
export async function connectionTo(address: string) {
  const env = process.env.TEMPORAL_ADDRESS ? process.env : {};
  const apiKey = env.TEMPORAL_API_KEY || undefined;
  return { namespace: env.TEMPORAL_NAMESPACE || 'default', options: { address, apiKey, tls: await tlsFrom(env) } };
}

async function tlsFrom(env: NodeJS.ProcessEnv): Promise<TLSConfig | false> {
  const pem = async (name: string) => {
    const [path, data] = [env[`TEMPORAL_TLS_${name}_PATH`], env[`TEMPORAL_TLS_${name}_DATA`]];
    if (path) return readFile(path);
    return data ? Buffer.from(data) : undefined;
  };
  const [crt, key, serverRootCACertificate] = await Promise.all(
    ['CLIENT_CERT', 'CLIENT_KEY', 'SERVER_CA_CERT'].map(pem),
  );
  if (!crt !== !key)
    throw new UsageError('Set both TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH, or neither.');
  const serverNameOverride = env.TEMPORAL_TLS_SERVER_NAME || undefined;
  const isImplied = Boolean(crt || serverRootCACertificate || serverNameOverride || env.TEMPORAL_API_KEY);
  const isOn = env.TEMPORAL_TLS ? !/^(false|0)$/i.test(env.TEMPORAL_TLS) : isImplied;
  return isOn && { serverRootCACertificate, serverNameOverride, clientCertPair: crt && key && { crt, key } };
}

export const unreachable = (address: string) => (error: Error) => {
  throw new FatalError(`The Temporal server at ${address} cannot be reached: ${messageOf(error.cause ?? error)}`);
};

export async function connectClient(address: string): Promise<Client> {
  const { namespace, options } = await connectionTo(address);
  const connection = await Connection.connect(options).catch(unreachable(address));
  await connection.workflowService.describeNamespace({ namespace }).catch((error) => {
    throw new FatalError(`The namespace ${namespace} at ${address} cannot be used: ${messageOf(error)}`);
  });
  return new Client({ namespace, connection });
}
