//! A pattern as a graph, which says in order of preference what may follow each of its variables.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use crate::plan::sequence::Pattern;

/// A place in the graph.
pub type State = usize;

#[derive(Debug)]
pub struct Automaton {
    nodes: Vec<Node>,
    /// By state, once it has been asked for.
    successors: Vec<OnceLock<Successors>>,
}

#[derive(Debug)]
enum Node {
    Accept,
    /// Takes a row as this variable.
    Take(usize, State),
    /// The earlier are preferred.
    Fork(Vec<State>),
    /// Starts a round of a repeat that has no most.
    Enter(State),
    /// Ends that round. One that took no row is the last, as in Perl.
    Leave {
        again: State,
        exit: State,
    },
}

/// What can happen next.
#[derive(Debug, Default)]
pub struct Successors {
    /// The states that can take a row, each with its variable. All are preferred to accepting.
    pub takers: Vec<(State, usize)>,
    pub accepts: bool,
}

impl Automaton {
    pub fn new(pattern: &Pattern) -> Self {
        let mut automaton = Self { nodes: vec![Node::Accept], successors: Vec::new() };
        let first = automaton.compile(pattern, 0);
        automaton.add(Node::Fork(vec![first]));
        automaton.successors.resize_with(automaton.nodes.len(), OnceLock::new);
        automaton
    }

    /// The state before any row.
    pub fn start(&self) -> State {
        self.nodes.len() - 1
    }

    fn add(&mut self, node: Node) -> State {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The state that matches `pattern`, and goes on to `next`.
    fn compile(&mut self, pattern: &Pattern, next: State) -> State {
        match pattern {
            Pattern::Variable(variable) => self.add(Node::Take(*variable, next)),
            Pattern::Sequence(all) => all.iter().rfold(next, |next, it| self.compile(it, next)),
            Pattern::Alternatives(all) => {
                let branches = all.iter().map(|it| self.compile(it, next)).collect();
                self.add(Node::Fork(branches))
            }
            Pattern::Repeat { body, min, max, is_reluctant } => {
                let choice = |more| {
                    Node::Fork(if *is_reluctant { vec![next, more] } else { vec![more, next] })
                };
                let optional = match max {
                    Some(max) => (*min..*max).fold(next, |rest, _| {
                        let more = self.compile(body, rest);
                        self.add(choice(more))
                    }),
                    None => {
                        let again = self.add(Node::Accept);
                        let leave = self.add(Node::Leave { again, exit: next });
                        let round = self.compile(body, leave);
                        self.nodes[again] = choice(self.add(Node::Enter(round)));
                        again
                    }
                };
                (0..*min).fold(optional, |rest, _| self.compile(body, rest))
            }
        }
    }

    /// What can happen at the start, or after `state` has taken a row.
    pub fn after(&self, state: State) -> &Successors {
        self.successors[state].get_or_init(|| match self.nodes[state] {
            Node::Take(_, next) => self.reachable(next),
            _ => self.reachable(state),
        })
    }

    fn reachable(&self, from: State) -> Successors {
        // Each state goes with how many of the rounds around it have taken no row yet.
        let (mut stack, mut visited) = (vec![(from, 0_usize)], BTreeSet::new());
        let mut takers = Vec::new();
        while let Some((state, empty)) = stack.pop() {
            let node = &self.nodes[state];
            if !visited.insert((state, if let Node::Take(..) = node { 0 } else { empty })) {
                continue;
            }
            match node {
                Node::Accept => return Successors { takers, accepts: true },
                Node::Take(variable, _) => takers.push((state, *variable)),
                Node::Fork(all) => stack.extend(all.iter().rev().map(|it| (*it, empty))),
                Node::Enter(round) => stack.push((*round, empty + 1)),
                Node::Leave { again, .. } if empty == 0 => stack.push((*again, 0)),
                Node::Leave { exit, .. } => stack.push((*exit, empty - 1)),
            }
        }
        Successors { takers, accepts: false }
    }
}
