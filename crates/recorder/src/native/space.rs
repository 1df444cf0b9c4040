//! One process's executable memory.

use std::ops::Range;
use std::sync::Arc;

use feedscope_unwind::{AddressSpace, Region};

use super::Image;
use super::jit_names::JitNames;

#[derive(Clone)]
pub(super) struct Area {
    pub range: Range<u64>,
    pub image: Arc<Image>,
    pub bias: u64,
}

/// Areas in address order. A forked child shares its parent's until one of them maps more.
#[derive(Clone, Default)]
pub struct Space {
    areas: Arc<Vec<Area>>,
    pub(super) jit_names: JitNames,
}

impl Space {
    /// Adds `new`. No record tells of an munmap, so whatever it overlaps is gone.
    pub(super) fn insert(&mut self, new: Area) {
        let areas = Arc::make_mut(&mut self.areas);
        let first = areas.partition_point(|area| area.range.end <= new.range.start);
        let last = areas.partition_point(|area| area.range.start < new.range.end).max(first);
        let overlapped = &areas[first..last];
        let before =
            overlapped.first().map(|area| Area { range: area.range.start..new.range.start, ..area.clone() });
        let after =
            overlapped.last().map(|area| Area { range: new.range.end..area.range.end, ..area.clone() });
        areas.splice(
            first..last,
            [before, Some(new), after].into_iter().flatten().filter(|area| !area.range.is_empty()),
        );
    }

    pub(super) fn area(&self, address: u64) -> Option<&Area> {
        let index = self.areas.partition_point(|area| area.range.end <= address);
        self.areas.get(index).filter(|area| area.range.contains(&address))
    }
}

impl AddressSpace for Space {
    fn region(&self, address: u64) -> Option<Region<'_>> {
        let area = self.area(address)?;
        Some(Region { range: area.range.clone(), module: area.image.module.as_ref(), bias: area.bias })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_evicts_only_what_it_overlaps_and_spares_the_parent() {
        let area =
            |id, range| Area { range, image: Arc::new(Image::new(id, "".into(), "".into(), None)), bias: 0 };
        let ids =
            |space: &Space| [5, 15, 25, 35, 45].map(|address| space.area(address).map(|area| area.image.id));
        let mut parent = Space::default();
        parent.insert(area(1, 0..30));
        parent.insert(area(2, 30..40));
        let mut child = parent.clone();
        child.insert(area(3, 10..20));
        child.insert(area(4, 28..50));
        assert_eq!(ids(&child), [1, 3, 1, 4, 4].map(Some));
        assert_eq!(ids(&parent), [Some(1), Some(1), Some(1), Some(2), None]);
    }
}
