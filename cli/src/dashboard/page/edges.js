// The lines of a graph. One that skips a column runs through a gap between that column's cards, and never behind one.

/** @typedef {import("./layers.js").Place} Place */
/** @typedef {{width: number, height: number, across: number, down: number}} Size */

/** In a gap, lines from different tasks keep apart, in sixths of its height. */
const LANES = [0, 1, -1, 2, -2];

/** Gives what draws the path from a task to one that depends on it. @param {Place[]} places @param {Size} size */
export function edgesAmong(places, { width, height, across, down }) {
  const gap = down - height;
  /** A short column is centred, so its cards may lie half a row lower. */
  const offsets = new Map(places.map(({ column, row }) => [column, row % 1]));
  /** @type {Map<string, Place[]>} */
  const passing = new Map();

  /** The height at which a line from `from` crosses a column, close to `wanted`. @param {Place} from @param {number} column @param {number} wanted */
  function crossing(from, column, wanted) {
    const offset = offsets.get(column) ?? 0;
    const row = Math.round((wanted + gap / 2) / down - offset) + offset;
    const sources = passing.get(`${column} ${row}`) ?? [];
    if (!sources.includes(from)) passing.set(`${column} ${row}`, [...sources, from]);
    const lane = sources.includes(from) ? sources.indexOf(from) : sources.length;
    return row * down - gap / 2 + (LANES[lane % LANES.length] * gap) / 6;
  }

  /** @param {Place[]} pair */
  return ([from, to]) => {
    const [start, end] = [from, to].map(({ row }) => row * down + height / 2);
    let [path, y] = [`M${from.column * across + width} ${start}`, start];
    for (let column = from.column + 1; column <= to.column; column++) {
      const [x, isLast] = [column * across, column === to.column];
      const next = isLast ? end : crossing(from, column, column === from.column + 1 ? (start + end) / 2 - 1 : y);
      const middle = x - (across - width) / 2;
      path += `C${middle} ${y} ${middle} ${next} ${x} ${next}${isLast ? "" : `H${x + width}`}`;
      y = next;
    }
    return path;
  };
}
