//! Interns rows and nesting paths.

use feedscope_profile::{FunctionId, Table};
use rustc_hash::FxHashMap;

use crate::{Row, RowId};

/// An index into [`RowBook::nestings`]. Zero is the empty path.
pub(crate) type NestingId = u32;

/// One container or transform, inside those of `parent`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Nesting {
    pub parent: NestingId,
    pub name: String,
    pub position: Option<u16>,
    /// The function through which it was entered. Meeting that again means another object.
    pub entered: FunctionId,
}

pub(crate) struct RowBook {
    instances: bool,
    /// Each row's name, and its place among the containers if instances are told apart.
    rows: Table<RowId, (String, String)>,
    known_rows: FxHashMap<(String, String), RowId>,
    pub nestings: Vec<Nesting>,
    known_nestings: FxHashMap<Nesting, NestingId>,
}

impl RowBook {
    pub fn new(instances: bool) -> Self {
        let mut book = Self {
            instances,
            rows: Table::default(),
            known_rows: FxHashMap::default(),
            nestings: vec![Nesting::default()],
            known_nestings: FxHashMap::default(),
        };
        // In the order of the constants of `RowId`.
        for name in ["[other]", "[model]", "[start-up]", "[unattributed]", "[shutdown]"] {
            book.row(name);
        }
        book
    }

    pub fn row(&mut self, name: &str) -> RowId {
        self.intern(name, String::new())
    }

    pub fn name(&self, row: RowId) -> &str {
        &self.rows[row].0
    }

    /// Whether `row` is work on the data itself, rather than on passing it around.
    pub fn is_data_work(&self, row: RowId) -> bool {
        let name = self.name(row);
        !name.starts_with('[') && ![Row::TRANSFER, Row::PIN_MEMORY, Row::SAMPLER].contains(&name)
    }

    /// The row of the step at the end of `nesting`.
    pub fn step(&mut self, name: &str, nesting: NestingId) -> RowId {
        let mut positions = Vec::new();
        let mut at = if self.instances { nesting } else { 0 };
        while at != 0 {
            let nesting = &self.nestings[at as usize];
            positions.extend(nesting.position.map(|position| position.to_string()));
            at = nesting.parent;
        }
        positions.reverse();
        self.intern(name, positions.join("."))
    }

    fn intern(&mut self, name: &str, instance: String) -> RowId {
        *self
            .known_rows
            .entry((name.to_owned(), instance))
            .or_insert_with_key(|key| self.rows.push(key.clone()))
    }

    /// The path `nesting.parent` with `nesting` at its end, unless that is one more frame of the
    /// object that is there already.
    pub fn nest(&mut self, mut nesting: Nesting) -> NestingId {
        let top = &self.nestings[nesting.parent as usize];
        if nesting.parent != 0 && top.name == nesting.name && top.entered != nesting.entered {
            nesting = Nesting { position: top.position.or(nesting.position), ..top.clone() };
        }
        *self.known_nestings.entry(nesting).or_insert_with_key(|nesting| {
            self.nestings.push(nesting.clone());
            self.nestings.len() as NestingId - 1
        })
    }

    /// The rows. Only a name that several instances share gets their positions.
    pub fn finish(&self) -> Table<RowId, Row> {
        let mut instances = FxHashMap::<&str, u32>::default();
        for (name, _) in self.rows.values() {
            *instances.entry(name).or_default() += 1;
        }
        self.rows.map(|(name, instance)| Row {
            name: match instances[name.as_str()] > 1 && !instance.is_empty() {
                true => format!("{name}[{instance}]"),
                false => name.clone(),
            },
            preprocessing: !name.starts_with('['),
        })
    }
}
