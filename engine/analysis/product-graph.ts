import { type Field, message } from '../protobuf.ts';

/** An ONNX model: products = queries · keysᵀ, and the greatest of each row with its place. The numbers are onnx.proto's. */
export function productGraph(): Uint8Array {
  const [FLOAT, INT64, INT_ATTRIBUTE, INTS_ATTRIBUTE] = [1, 7, 2, 7];
  const attribute = (name: string, value: number) => message([1, name], [3, value], [20, INT_ATTRIBUTE]);
  const node = (operator: string, inputs: string[], output: string, setting: Uint8Array) =>
    message(...inputs.map((name): Field => [1, name]), [2, output], [4, operator], [5, setting]);
  const tensor = (name: string, type: number) => message([1, name], [2, message([1, message([1, type])])]);
  const graph = message(
    [1, node('Gemm', ['queries', 'keys'], 'products', attribute('transB', 1))],
    [1, node('ReduceMax', ['products'], 'best', message([1, 'axes'], [8, 1], [20, INTS_ATTRIBUTE]))],
    [1, node('ArgMax', ['products'], 'place', attribute('axis', 1))],
    [2, 'products'],
    [11, tensor('queries', FLOAT)],
    [11, tensor('keys', FLOAT)],
    [12, tensor('products', FLOAT)],
    [12, tensor('best', FLOAT)],
    [12, tensor('place', INT64)],
  );
  return message([1, 7], [7, graph], [8, message([2, 13])]);
}
