import { hash } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { createServer } from 'node:http';
import { digestFile } from '../../engine/hash.ts';

const OCI = 'application/vnd.oci.image';

/** A registry on the loopback that wants a password, and has one image under every name: the files of `tarball`. */
export async function registry(tarball) {
  const describe = (type, text) => ({ mediaType: type, digest: `sha256:${hash('sha256', text)}`, size: text.length });
  const digest = `sha256:${await digestFile(tarball)}`;
  const layer = { mediaType: `${OCI}.layer.v1.tar`, digest, size: (await stat(tarball)).size };
  const config = JSON.stringify({
    architecture: process.arch === 'x64' ? 'amd64' : process.arch,
    os: 'linux',
    config: {},
    rootfs: { type: 'layers', diff_ids: [digest] },
    history: [{ created_by: 'test' }],
  });
  const mediaType = `${OCI}.manifest.v1+json`;
  const manifest = { schemaVersion: 2, mediaType, config: describe(`${OCI}.config.v1+json`, config), layers: [layer] };
  const auth = btoa('user:password');
  const manifestsServed = [];
  const limit = { isReached: false };

  const server = createServer(({ url, headers }, response) => {
    if (headers.authorization !== `Basic ${auth}`)
      return response.writeHead(401, { 'www-authenticate': 'Basic realm="test"' }).end();
    if (limit.isReached && url.includes('/manifests/')) {
      const errors = [{ code: 'TOOMANYREQUESTS', message: 'You have reached your pull rate limit.' }];
      return response.writeHead(429, { 'content-type': 'application/json' }).end(JSON.stringify({ errors }));
    }
    if (url.endsWith(digest)) return createReadStream(tarball).pipe(response);
    if (!url.includes('/manifests/')) return response.end(config);
    manifestsServed.push(url);
    response.writeHead(200, { 'content-type': mediaType }).end(JSON.stringify(manifest));
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const host = `127.0.0.1:${server.address().port}`;
  return { host, manifestsServed, limit, dockerConfig: JSON.stringify({ auths: { [host]: { auth } } }) };
}
