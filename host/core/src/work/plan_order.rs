//! Putting a plan's tasks in an order in which they can be made.

use std::collections::BTreeSet;

/// `deps` holds each task's dependencies, by position. Gives the positions with every task after its
/// dependencies and otherwise in place, or else the members of a cycle, each needing the next.
pub(crate) fn order(deps: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut dependants = vec![Vec::new(); deps.len()];
    for (task, deps) in deps.iter().enumerate() {
        deps.iter().for_each(|dep| dependants[*dep].push(task));
    }
    let mut unmet: Vec<_> = deps.iter().map(Vec::len).collect();
    let mut free: BTreeSet<_> = (0..deps.len()).filter(|task| unmet[*task] == 0).collect();
    let mut order = Vec::new();
    while let Some(task) = free.pop_first() {
        order.push(task);
        for dependant in &dependants[task] {
            unmet[*dependant] -= 1;
            free.extend((unmet[*dependant] == 0).then_some(*dependant));
        }
    }
    // Each task that is left needs another that is left, so following them comes round.
    let (mut path, mut next) = (Vec::new(), unmet.iter().position(|count| *count > 0));
    while let Some(task) = next {
        if let Some(first) = path.iter().position(|seen| *seen == task) {
            return Err(path.split_off(first));
        }
        path.push(task);
        next = deps[task].iter().copied().find(|dep| unmet[*dep] > 0);
    }
    Ok(order)
}
