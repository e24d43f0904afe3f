// Where each task of a graph goes: in columns, to the right of all that it depends on.

/** @typedef {{task: Fleet.Task, deps: Place[], users: Place[], layer: number, column: number, row: number}} Place */

/** @param {Fleet.Task[]} tasks @param {number} mostRows a taller layer takes several columns */
export function arrange(tasks, mostRows) {
  /** @type {Map<string, Place>} */
  const places = new Map(tasks.map((task) => [task.id, { task, deps: [], users: [], layer: 0, column: 0, row: 0 }]));
  for (const place of places.values()) {
    place.deps = /** @type {string[]} */ (JSON.parse(place.task.deps)).flatMap((id) => places.get(id) ?? []);
    place.deps.forEach((dep) => dep.users.push(place));
  }

  const unplaced = new Map([...places.values()].map((place) => [place, place.deps.length]));
  const sorted = [...places.values()].filter((place) => !place.deps.length);
  /** @type {Place[][]} */
  const layers = [];
  for (const place of sorted) {
    (layers[place.layer] ??= []).push(place);
    for (const user of place.users) {
      user.layer = Math.max(user.layer, place.layer + 1);
      unplaced.set(user, (unplaced.get(user) ?? 0) - 1);
      if (!unplaced.get(user)) sorted.push(user);
    }
  }

  const rows = Math.min(mostRows, layers.reduce((most, layer) => Math.max(most, layer.length), 0));
  let columns = 0;
  for (const layer of layers) {
    // Beside the middle of its dependencies, which keeps most lines short and apart.
    layer.forEach((place) => (place.row = place.deps.reduce((sum, dep) => sum + dep.row, 0) / (place.deps.length || 1)));
    layer.sort((a, b) => a.row - b.row);
    const margin = Math.max(0, rows - layer.length) / 2;
    layer.forEach((place, index) => Object.assign(place, { column: columns + Math.floor(index / rows), row: margin + (index % rows) }));
    columns += Math.ceil(layer.length / rows);
  }
  return { places: layers.flat(), rows, columns };
}
