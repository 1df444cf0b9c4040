//! Fills in the batches that a loader's count held only between two reads.
//!
//! A count that rises makes up for a missed value at its next read. One that falls back at a new epoch does not.

use super::{Epoch, Watched};

/// Gives a batch to each epoch that came and went while the count was read as zero. The outstanding batches show
/// such an epoch: they rise from none, and fall back.
pub(super) fn add_unread_epochs(it: &mut Watched) {
    let empty: Vec<_> = it.outstanding.iter().filter(|(_, left)| *left == 0).map(|(time, _)| *time).collect();
    let stayed_zero = |pair: &&[u64]| {
        let last = it.counts[..it.counts.partition_point(|(time, _)| *time <= pair[1])].last();
        pair[0] < pair[1] && last.is_some_and(|&(since, count)| count == 0 && since <= pair[0])
    };
    let ends: Vec<_> = empty.windows(2).filter(stayed_zero).map(|pair| pair[1]).collect();
    it.counts.extend(ends.into_iter().flat_map(|end| [(end - 1, 1), (end, 0)]));
    it.counts.sort_by_key(|(time, _)| *time);
}

/// Adds the first and last batches of one loader's `epochs`, where reads were too rare to see them.
///
/// An epoch is taken to be as long as the longest if it is short of that by no more than the count was ever seen
/// to jump. One that falls shorter was cut short by the job.
pub(super) fn add_unread_ends(epochs: &mut [Epoch]) {
    let pairs = || epochs.iter().flat_map(|it| it.arrivals.windows(2));
    let rise = |pair: &[(u64, i64)]| pair[1].1 - pair[0].1;
    let Some(jump) = pairs().map(rise).max().filter(|jump| *jump > 1) else { return };
    let pace = pairs().map(|pair| (pair[1].0 - pair[0].0) as f64).sum::<f64>()
        / pairs().map(|pair| rise(pair) as f64).sum::<f64>();
    let longest = epochs.iter().filter_map(|it| it.arrivals.last()).map(|it| it.1).max().unwrap_or(0);
    for at in 1..epochs.len() {
        let [before, next] = &mut epochs[at - 1..=at] else { continue };
        if next.arrivals.first().is_some_and(|&(time, count)| count > 1 && next.steady.start < time) {
            next.arrivals.insert(0, (next.steady.start, 1));
        }
        let Some(&(time, count)) = before.arrivals.last() else { continue };
        if (1..=jump).contains(&(longest - count)) {
            let end = time.saturating_add((pace * (longest - count) as f64) as u64);
            before.steady.end = end.min(next.steady.start).max(before.steady.end);
            before.arrivals.push((before.steady.end, longest));
            before.drained = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last count of each epoch, when those given were read, with a batch every 10 ns.
    fn lengths(read: &[&[i64]]) -> Vec<i64> {
        let epoch = |(counts, start): (&&[i64], u64)| {
            let arrivals: Vec<_> = counts.iter().map(|&count| (start + 10 * count as u64, count)).collect();
            Epoch { steady: start..arrivals[arrivals.len() - 1].0, arrivals, started: true, drained: false }
        };
        let mut epochs: Vec<_> = read.iter().zip((0..).step_by(1000)).map(epoch).collect();
        add_unread_ends(&mut epochs);
        epochs.iter().map(|it| it.arrivals[it.arrivals.len() - 1].1).collect()
    }

    #[test]
    fn only_an_end_that_reads_could_have_missed_is_added() {
        let rare: &[&[i64]] = &[&[2, 6, 10, 14], &[4, 8, 12, 16], &[1, 5], &[3, 7, 11, 15]];
        assert_eq!(lengths(rare), [16, 16, 5, 15]);
        assert_eq!(lengths(&[&[1, 2, 3], &[1, 2, 3, 4], &[1]]), [3, 4, 1]);
    }
}
