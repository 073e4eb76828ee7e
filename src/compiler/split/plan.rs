//! Which kernels go together, and what each group's module defines.
//!
//! A group gets its own copy of the functions that it calls. The first group also defines all that
//! the host can look up, which the others refer to by name. Kernels that reach a variable with no
//! such name stay in one group, and those that use function pointers stay in the first.
//!
//! Each kernel must also keep its LDS and scratch sizes. [`SplitPoint`] says what that takes.

use super::calls::{self, Inlined};
use crate::formats::bitcode::{Global, Value, reach};
use crate::model::split::{Group, Indivisible, SplitPoint, Treatment};
use std::cmp::Reverse;

/// Each group costs a thread, and a copy of the module's declarations and constants.
const MOST_GROUPS: usize = 256;

impl SplitPoint {
    /// A group of fewer instructions than this does not repay the start of its job.
    fn smallest_group(self) -> u64 {
        match self {
            Self::Unoptimised => 2000,
            Self::Optimised => 200,
        }
    }
}

/// At most `most` groups of about equal size. The result depends on nothing but the arguments.
pub fn groups(values: &[Value], point: SplitPoint, most: usize) -> Result<Vec<Group>, Indivisible> {
    if values.iter().any(|value| value.global == Some(Global::Alias)) {
        return Err(Indivisible::Alias);
    }
    let graph = Graph::new(values, point);
    if graph.all(Global::Kernel).count() < 2 {
        return Err(Indivisible::OneKernel);
    }
    let mut groups = balance(graph.clusters([]), point, most)?;
    if point == SplitPoint::Unoptimised {
        if graph.keeps_a_function() {
            return Err(Indivisible::OptimisedTogether);
        }
        let clusters = graph.clusters(graph.decided_by_users());
        groups = balance(clusters, point, most).or(Err(Indivisible::OptimisedTogether))?;
    }
    groups.sort_by_key(|group| !group.roots.contains(&graph.host));
    Ok(graph.treat(&groups))
}

/// Packs the clusters into as many groups as are worth a job: the largest first, each into the group
/// that is smallest so far.
fn balance(
    mut clusters: Vec<Cluster>,
    point: SplitPoint,
    most: usize,
) -> Result<Vec<Cluster>, Indivisible> {
    let with_kernels = clusters.iter().filter(|cluster| cluster.kernels > 0).count();
    if with_kernels < 2 {
        return Err(Indivisible::Entangled);
    }
    clusters.sort_by_key(|cluster| (cluster.kernels == 0, Reverse(cluster.size)));
    let beside_largest = clusters[1..].iter().fold(0, |sum, next| next.size.saturating_add(sum));
    let worthwhile = 1 + (beside_largest / point.smallest_group()) as usize;
    let count = most.min(MOST_GROUPS).min(with_kernels).min(worthwhile);
    if count < 2 {
        return Err(Indivisible::TooSmall);
    }

    let mut groups = vec![Cluster::default(); count];
    for cluster in clusters {
        if let Some(smallest) = groups.iter_mut().min_by_key(|group| group.size) {
            smallest.absorb(cluster);
        }
    }
    Ok(groups)
}

/// Kernels that get compiled together. The host may be one of the roots too.
#[derive(Clone, Default)]
struct Cluster {
    roots: Vec<usize>,
    kernels: usize,
    size: u64,
}

impl Cluster {
    fn absorb(&mut self, other: Self) {
        self.roots.extend(other.roots);
        self.kernels += other.kernels;
        self.size = self.size.saturating_add(other.size);
    }
}

/// Has a node for each value, and a last one, `host`, which needs all that the host can look up.
struct Graph<'a> {
    values: &'a [Value<'a>],
    inlined: Vec<Inlined>,
    host: usize,
    is_exported: Vec<bool>,
    /// For each node, those that must be defined in any module that defines it.
    needs: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    fn new(values: &'a [Value<'a>], point: SplitPoint) -> Self {
        let host = values.len();
        let inlined = calls::inlined(values);
        let mut graph = Self { values, inlined, host, is_exported: Vec::new(), needs: Vec::new() };

        let listed = reach(host, graph.all(Global::UsedList), |node| match values[node].global {
            None | Some(Global::UsedList) => &values[node].operands[..],
            Some(_) => &[],
        });
        let is_exported = |(value, is_listed): (&Value, bool)| {
            is_listed
                && !value.is_local
                && matches!(value.global, Some(Global::Variable | Global::Constant))
        };
        graph.is_exported = values.iter().zip(listed).map(is_exported).collect();

        let can_be_declared = |node: usize| match values[node].global {
            Some(Global::Kernel) => true,
            Some(Global::Variable) => graph.is_exported[node],
            _ => false,
        };
        let needs = |value: &Value| {
            let used = value.callees.iter().chain(&value.operands).copied();
            let mut needs: Vec<_> = used.filter(|node| !can_be_declared(*node)).collect();
            // A kernel gets the registers and LDS of every function that an indirect call could
            // reach, so the code generator must see all of those. And each has one address.
            let keeps_a_call = point == SplitPoint::Optimised && graph.has_function(&value.callees);
            if graph.uses_function_pointer(value) || keeps_a_call {
                needs.push(host);
            }
            needs
        };
        let lists = graph.all(Global::UsedList).chain(graph.all(Global::OtherList));
        let of_host = lists.chain((0..host).filter(|node| graph.is_exported[*node])).collect();
        graph.needs = values.iter().map(needs).chain([of_host]).collect();
        graph
    }

    fn all(&self, kind: Global) -> impl Iterator<Item = usize> + use<'a> {
        let values = self.values;
        (0..values.len()).filter(move |node| values[*node].global == Some(kind))
    }

    fn has_function(&self, nodes: &[usize]) -> bool {
        nodes.iter().any(|node| self.values[*node].global == Some(Global::Function))
    }

    fn uses_function_pointer(&self, value: &Value) -> bool {
        value.has_indirect_call || self.has_function(&value.operands)
    }

    fn roots(&self) -> impl Iterator<Item = usize> + use<'a> {
        self.all(Global::Kernel).chain([self.host])
    }

    /// Whether a function is bound to outlast the inliner.
    fn keeps_a_function(&self) -> bool {
        let is_live = self.needed_by(self.roots());
        self.values.iter().enumerate().filter(|(node, _)| is_live[*node]).any(|(node, value)| {
            let is_kept = value.global == Some(Global::Function) && self.inlined[node].keeps_a_call;
            is_kept || self.uses_function_pointer(value)
        })
    }

    /// The globals whose fate the optimiser decides from all of their users.
    fn decided_by_users(&self) -> impl Iterator<Item = usize> {
        let is_in_doubt =
            |node: &usize| self.inlined[*node].depends_on_callers(&self.values[*node]);
        self.all(Global::Function).filter(is_in_doubt).chain(self.all(Global::Shared))
    }

    fn needed_by(&self, roots: impl IntoIterator<Item = usize>) -> Vec<bool> {
        reach(self.needs.len(), roots, |node| &self.needs[node])
    }

    /// The smallest sets of roots such that no two sets need the host, the same variable, or the
    /// same one of `also_unique`.
    fn clusters(&self, also_unique: impl IntoIterator<Item = usize>) -> Vec<Cluster> {
        let is_live = self.needed_by(self.roots());
        let mut users = vec![Vec::new(); self.needs.len()];
        for user in (0..self.needs.len()).filter(|node| is_live[*node]) {
            self.needs[user].iter().for_each(|needed| users[*needed].push(user));
        }
        let unique = self.all(Global::Variable).chain([self.host]).chain(also_unique);
        let needs_unique = reach(users.len(), unique, |node| &users[node]);

        let mut is_placed = vec![false; users.len()];
        let mut clusters = Vec::new();
        for root in self.roots() {
            let mut cluster = Cluster::default();
            let mut pending = vec![root];
            while let Some(node) = pending.pop() {
                if std::mem::replace(&mut is_placed[node], true) {
                    continue;
                }
                let neighbours = self.needs[node].iter().chain(&users[node]);
                pending.extend(neighbours.filter(|next| needs_unique[**next]));
                if node == self.host {
                    cluster.roots.push(node);
                } else if self.values[node].global == Some(Global::Kernel) {
                    let size = self.inlined[node].instructions;
                    cluster.absorb(Cluster { roots: vec![node], kernels: 1, size });
                }
            }
            clusters.extend((!cluster.roots.is_empty()).then_some(cluster));
        }
        clusters
    }

    /// Decides what each group does with each global. The host must be in the first group.
    fn treat(&self, groups: &[Cluster]) -> Vec<Group> {
        let needed: Vec<_> =
            groups.iter().map(|group| self.needed_by(group.roots.iter().copied())).collect();
        let has_copies = |node: usize| needed.iter().filter(|needs| needs[node]).count() > 1;
        let treatment = |group: usize, node: usize, global: Global| match global {
            // A declaration in LDS would mean dynamic shared memory.
            Global::Shared => Treatment::Keep,
            _ if !needed[group][node] => Treatment::Declare,
            Global::Constant if self.is_exported[node] && group > 0 => Treatment::Borrow,
            Global::Constant if !self.is_exported[node] && has_copies(node) => Treatment::Merge,
            _ => Treatment::Keep,
        };
        let group = |(group, cluster): (usize, &Cluster)| {
            let globals = self.values.iter().map_while(|value| value.global).enumerate();
            let treatments = globals.map(|(node, global)| treatment(group, node, global)).collect();
            Group { kernels: cluster.kernels, treatments }
        };
        groups.iter().enumerate().map(group).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(global: Global, instructions: u64, operands: &[usize]) -> Value<'static> {
        Value { global: Some(global), instructions, operands: operands.into(), ..Value::default() }
    }

    #[test]
    fn kernels_part_only_if_they_are_large_and_share_nothing_unique() {
        use Indivisible::*;
        for (shared, size, point, expected) in [
            (Global::Literal, 2000, SplitPoint::Unoptimised, Ok(2)),
            (Global::Literal, 1999, SplitPoint::Unoptimised, Err(TooSmall)),
            (Global::Variable, 2000, SplitPoint::Optimised, Err(Entangled)),
            (Global::Shared, 2000, SplitPoint::Unoptimised, Err(OptimisedTogether)),
            (Global::Shared, 200, SplitPoint::Optimised, Ok(2)),
            (Global::Alias, 2000, SplitPoint::Optimised, Err(Alias)),
        ] {
            let kernel = || value(Global::Kernel, size, &[0]);
            let values = [value(shared, 0, &[]), kernel(), kernel()];
            assert_eq!(
                groups(&values, point, 8).map(|groups| groups.len()),
                expected,
                "{shared:?}"
            );
        }
    }
}
