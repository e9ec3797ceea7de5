import { crc32, deflateRawSync, gzipSync } from 'node:zlib';
import { Header } from 'tar';

// Written field by field, since libraries refuse to write what these tests need. An entry is a file's content, or
// `{ link }`, `{ hardLink }` or `{ content, size, mode }`, where `size` is what the archive claims.

const described = (entries) =>
  Object.entries(entries).map(([path, entry]) => {
    const fields = typeof entry === 'string' || Buffer.isBuffer(entry) ? { content: entry } : entry;
    const content = Buffer.from(fields.content ?? '');
    return { path, size: content.length, mode: 0o644, ...fields, content };
  });

export function tarGz(entries) {
  const blocks = described(entries).flatMap(({ path, link, hardLink, content, size, mode }) => {
    const header = Buffer.alloc(512);
    const type = link ? 'SymbolicLink' : hardLink ? 'Link' : 'File';
    new Header({ path, type, linkpath: link ?? hardLink, size, mode }).encode(header);
    return [header, content, Buffer.alloc(-content.length & 511)];
  });
  return gzipSync(Buffer.concat([...blocks, Buffer.alloc(1024)]));
}

const littleEndian = (bytes, ...values) =>
  Buffer.concat(values.map((value) => Buffer.from(Array.from({ length: bytes }, (_, at) => value >>> (8 * at)))));

export function zip(entries) {
  const [bodies, directory] = [[], []];
  let offset = 0;
  for (const { path, link, ...entry } of described(entries)) {
    const [name, content] = [Buffer.from(path), link ? Buffer.from(link) : entry.content];
    const packed = deflateRawSync(content);
    const fields = Buffer.concat([
      littleEndian(2, 20, 0x800, 8, 0, 33),
      littleEndian(4, crc32(content), packed.length, link ? content.length : entry.size),
      littleEndian(2, name.length, 0),
    ]);
    const mode = link ? 0o120777 : 0o100000 | entry.mode;
    const [start, rest] = [littleEndian(2, 0x4b50, 0x0201, 0x0314), littleEndian(2, 0, 0, 0, 0, mode)];
    directory.push(Buffer.concat([start, fields, rest, littleEndian(4, offset), name]));
    bodies.push(Buffer.concat([littleEndian(4, 0x04034b50), fields, name, packed]));
    offset += bodies.at(-1).length;
  }
  const [count, listing] = [directory.length, Buffer.concat(directory)];
  const end = [
    littleEndian(2, 0x4b50, 0x0605, 0, 0, count, count),
    littleEndian(4, listing.length, offset),
    Buffer.alloc(2),
  ];
  return Buffer.concat([...bodies, listing, ...end]);
}
