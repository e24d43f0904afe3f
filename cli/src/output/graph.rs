//! A graph of dependencies in box-drawing characters: a row for each node, below all that it depends
//! on, and a lane from each node down to its dependants.

use std::collections::BTreeSet;

/// More lanes than this leave no room for the text beside them.
const WIDEST: usize = 24;

pub(crate) struct Row {
    pub(crate) drawing: String,
    /// None for a row that holds only lines.
    pub(crate) node: Option<usize>,
}

/// The nodes that each lane still leads to. One that is empty is free.
struct Lanes(Vec<BTreeSet<usize>>);

/// `deps` gives, for each node, the nodes that it depends on. None if the drawing would be too wide.
pub(crate) fn draw(deps: &[Vec<usize>], mark: impl Fn(usize) -> char) -> Option<Vec<Row>> {
    let mut dependants = vec![BTreeSet::new(); deps.len()];
    for (node, deps) in deps.iter().enumerate() {
        deps.iter().for_each(|dep| _ = dependants[*dep].insert(node));
    }
    let (mut lanes, mut rows) = (Lanes(Vec::new()), Vec::new());
    // The lane of the last row's node.
    let mut above = None;
    for node in order(deps, &dependants) {
        let entering = Vec::from_iter((0..lanes.0.len()).filter(|lane| lanes.0[*lane].contains(&node)));
        let ending = entering.iter().copied().find(|lane| lanes.0[*lane].len() == 1);
        let own = ending.unwrap_or_else(|| lanes.free(entering.first().copied().unwrap_or(0)));
        if own >= WIDEST {
            return None;
        }
        // Two marks that touch would not show whether they are joined.
        if ending.is_some() && ending == above {
            rows.push(Row { drawing: lanes.row(&[], None), node: None });
        }
        entering.iter().for_each(|lane| _ = lanes.0[*lane].remove(&node));
        lanes.0[own].clone_from(&dependants[node]);
        let joined = [entering, vec![own]].concat();
        rows.push(Row { drawing: lanes.row(&joined, Some((own, mark(node)))), node: Some(node) });
        above = Some(own);

        // Lanes that lead to the same nodes become one, which keeps a wide fan narrow.
        let twins = Vec::from_iter((0..lanes.0.len()).filter(|lane| lanes.0[*lane] == dependants[node]));
        if twins.len() > 1 && !dependants[node].is_empty() {
            twins[1..].iter().for_each(|lane| lanes.0[*lane].clear());
            rows.push(Row { drawing: lanes.row(&twins, None), node: None });
            above = None;
        }
    }
    Some(rows)
}

/// Each node after its dependencies, and as soon after them as can be, so that lanes are short.
fn order(deps: &[Vec<usize>], dependants: &[BTreeSet<usize>]) -> Vec<usize> {
    let mut unmet = Vec::from_iter(deps.iter().map(|deps| BTreeSet::from_iter(deps).len()));
    let mut ready = Vec::from_iter((0..deps.len()).rev().filter(|node| unmet[*node] == 0));
    let mut order = Vec::new();
    while let Some(node) = ready.pop() {
        order.push(node);
        for dependant in dependants[node].iter().rev() {
            unmet[*dependant] -= 1;
            ready.extend((unmet[*dependant] == 0).then_some(dependant));
        }
    }
    order
}

impl Lanes {
    fn free(&mut self, from: usize) -> usize {
        (from..self.0.len()).find(|lane| self.0[*lane].is_empty()).unwrap_or_else(|| {
            self.0.push(BTreeSet::new());
            self.0.len() - 1
        })
    }

    /// A line across the `joined` lanes, which passes behind those between them.
    fn row(&self, joined: &[usize], node: Option<(usize, char)>) -> String {
        let (first, last) = (joined.iter().min().copied(), joined.iter().max().copied());
        let mut row = String::new();
        for (lane, leads_to) in self.0.iter().enumerate() {
            let left = first.is_some_and(|first| first < lane) && Some(lane) <= last;
            let right = first.is_some_and(|first| first <= lane) && Some(lane) < last;
            row.push(match (node, joined.contains(&lane), !leads_to.is_empty(), left, right) {
                (Some((own, mark)), ..) if own == lane => mark,
                (_, false, true, ..) => '│',
                (_, false, false, true, _) => '─',
                (_, false, false, false, _) => ' ',
                (_, true, true, true, true) => '┼',
                (_, true, true, true, false) => '┤',
                (_, true, true, false, _) => '├',
                (_, true, false, true, true) => '┴',
                (_, true, false, true, false) => '╯',
                (_, true, false, false, _) => '╰',
            });
            row.push(if right { '─' } else { ' ' });
        }
        row.trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(deps: &[Vec<usize>]) -> Option<Vec<Vec<char>>> {
        let rows = draw(deps, |node| char::from(b'a' + node as u8 % 26))?;
        Some(rows.into_iter().map(|row| row.drawing.chars().collect()).collect())
    }

    /// Follows the lines as a reader would.
    fn read(rows: &[Vec<char>], nodes: usize) -> Vec<Vec<usize>> {
        let (mut deps, mut carried) = (vec![Vec::new(); nodes], vec![BTreeSet::new(); WIDEST]);
        for (index, row) in rows.iter().enumerate() {
            let cell = |row: &[char], lane: usize| row.get(2 * lane).copied().unwrap_or(' ');
            let joined = Vec::from_iter((0..WIDEST).filter(|lane| !" ─│".contains(cell(row, *lane))));
            let own = joined.iter().copied().find(|lane| cell(row, *lane).is_ascii_lowercase());
            if let Some(own) =
                own.filter(|own| index > 0 && cell(&rows[index - 1], *own).is_ascii_lowercase())
            {
                carried[own].clear();
            }
            let all = BTreeSet::from_iter(joined.iter().flat_map(|lane| carried[*lane].clone()));
            for lane in (0..WIDEST).filter(|lane| " ─╰╯┴".contains(cell(row, *lane))) {
                carried[lane].clear();
            }
            match (own, joined.first()) {
                (Some(own), _) => {
                    let node = cell(row, own) as usize - 'a' as usize;
                    (deps[node], carried[own]) = (Vec::from_iter(all), [node].into());
                }
                (None, Some(first)) => carried[*first] = all,
                (None, None) => {}
            }
        }
        deps
    }

    #[test]
    fn the_lines_of_any_graph_show_exactly_its_dependencies() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (nodes, odds) = (random.usize(1..16), random.u8(2..8));
            let deps = Vec::from_iter(
                (0..nodes).map(|node| Vec::from_iter((0..node).filter(|_| random.u8(..odds) == 0))),
            );
            assert_eq!(read(&drawn(&deps).unwrap(), nodes), deps, "seed {seed}");
        }
    }

    #[test]
    fn a_wide_fan_stays_narrow_and_what_cannot_is_not_drawn() {
        let fan = [vec![vec![]], vec![vec![0]; 200], vec![Vec::from_iter(1..=200)]].concat();
        assert!(drawn(&fan).unwrap().iter().all(|row| row.len() <= 5));
        let pairs = [vec![vec![]; 30], Vec::from_iter((0..30).map(|node| vec![node, 29]))].concat();
        assert_eq!(drawn(&pairs), None);
    }
}
