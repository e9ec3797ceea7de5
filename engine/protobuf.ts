import protobuf from 'protobufjs/minimal.js';

const WIRE_TYPES = { int64: 0, double: 1, string: 2, bytes: 2, float: 5 };

/** A number is an integer unless a type follows it. Bytes may be a message. */
export type Field = [number: number, value: number | string | Uint8Array, type?: 'float' | 'double'];

/** Encodes a message by its fields' numbers, for the few that are too small to be worth a schema. */
export function message(...fields: Field[]): Uint8Array {
  const writer = protobuf.Writer.create();
  for (const [number, value, fraction] of fields) {
    const type = typeof value === 'number' ? (fraction ?? 'int64') : typeof value === 'string' ? 'string' : 'bytes';
    writer.uint32((number << 3) | WIRE_TYPES[type])[type](value as never);
  }
  return writer.finish();
}
