import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect, createSecureServer } from 'node:http2';
import { join } from 'node:path';
import { execa } from 'execa';

/** Stands in front of a Temporal server as Temporal Cloud does: it wants TLS, a client certificate and an API key. */
export async function secureProxy(folder, upstream, apiKey) {
  const path = (name) => join(folder, name);
  const openssl = (name, ...more) =>
    execa('openssl', [
      ...['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:prime256v1', '-nodes', '-days', '1'],
      ...['-subj', `/CN=${name}`, '-keyout', path(`${name}.key`), '-out', path(`${name}.pem`), ...more],
    ]);
  await openssl('ca');
  const signed = ['-CA', path('ca.pem'), '-CAkey', path('ca.key'), '-addext', 'basicConstraints=CA:FALSE'];
  await openssl('leaf', ...signed, '-addext', 'subjectAltName=DNS:temporal.test');
  const [ca, cert, key] = await Promise.all(['ca.pem', 'leaf.pem', 'leaf.key'].map((name) => readFile(path(name))));

  const session = connect(`http://${upstream}`).on('error', () => {});
  const server = createSecureServer({ ca, cert, key, requestCert: true });
  server.on('stream', (stream, headers) => {
    stream.on('error', () => {});
    if (headers.authorization !== `Bearer ${apiKey}`) {
      const refusal = { 'content-type': 'application/grpc', 'grpc-status': '16', 'grpc-message': 'bad key' };
      return stream.respond({ ':status': 200, ...refusal }, { endStream: true });
    }
    const request = session.request({ ...headers, ':scheme': 'http' }).on('error', () => stream.close());
    let trailers = {};
    request.on('trailers', (sent) => {
      trailers = sent;
    });
    request.on('response', (sent) => {
      if (stream.destroyed) return;
      const endStream = 'grpc-status' in sent;
      stream.respond(sent, { endStream, waitForTrailers: !endStream });
      if (!endStream) request.pipe(stream);
    });
    stream.on('wantTrailers', () => stream.sendTrailers(trailers)).on('close', () => request.close(8));
    stream.pipe(request);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    env: {
      TEMPORAL_ADDRESS: `127.0.0.1:${server.address().port}`,
      TEMPORAL_API_KEY: apiKey,
      TEMPORAL_TLS_SERVER_NAME: 'temporal.test',
      TEMPORAL_TLS_SERVER_CA_CERT_PATH: path('ca.pem'),
      TEMPORAL_TLS_CLIENT_CERT_PATH: path('leaf.pem'),
      TEMPORAL_TLS_CLIENT_KEY_DATA: String(key),
    },
    close() {
      session.destroy();
      server.close();
    },
  };
}
