/** The items that a shard has yet to start: every `stride`th of the `count` pending ones, from `next` on. */
export interface Backlog {
  count: number;
  stride: number;
  next: number;
  /** Items that were taken and are to be started again. They come first. */
  handed_back: number[];
}

export const sizeOf = ({ count, stride, next, handed_back }: Backlog): number =>
  handed_back.length + Math.max(0, Math.ceil((count - next) / stride));

export const itemAt = ({ stride, next, handed_back }: Backlog, place: number): number =>
  handed_back[place] ?? next + (place - handed_back.length) * stride;

export function take(backlog: Backlog, size: number): number[] {
  const positions = backlog.handed_back.splice(0, size);
  for (; positions.length < size; backlog.next += backlog.stride) positions.push(backlog.next);
  return positions;
}
