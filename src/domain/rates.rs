//! Splits a rate, in records a second, fairly among parties that demand different amounts, such as
//! the partitions of a throttled queue, or the queues that share a dependency's budget.

/// This part of a total is spread evenly whatever the demands are, so that nobody starves.
const FLOOR: f64 = 0.03;
/// While there is enough for all, a party gets up to this many times its demand before the rest is
/// spread evenly. That leaves room both for a busy party to speed up and for an idle one to start.
const HEADROOM: f64 = 4.0;

/// Returns a share for each demand. The shares add up to `total`, and each is above 0.
///
/// The split is max-min fair: those that demand little get all of it, and the others get equal
/// shares of the rest. A demand may be infinite.
pub fn fair_split(total: f64, demands: &[f64]) -> Vec<f64> {
    let count = demands.len() as f64;
    let floor = total * FLOOR / count;
    let mut left = total * (1.0 - FLOOR);
    let mut order = Vec::from_iter(0..demands.len());
    order.sort_by(|a, b| demands[*a].total_cmp(&demands[*b]));
    let mut shares = vec![0.0; demands.len()];
    for (served, index) in order.into_iter().enumerate() {
        shares[index] = (demands[index] - floor).max(0.0).min(left / (count - served as f64));
        left = (left - shares[index]).max(0.0);
    }
    let given: f64 = shares.iter().sum();
    let growth = if given > 0.0 { (left / given).min(HEADROOM - 1.0) } else { 0.0 };
    let even = floor + (left - given * growth).max(0.0) / count;
    shares.into_iter().map(|share| share * (1.0 + growth) + even).collect()
}

/// Rounds a rate to four significant digits, which keeps its JSON short and exact.
pub fn round_rate(rate: f64) -> f64 {
    format!("{rate:.3e}").parse().unwrap_or(rate)
}

/// Writes a rate as in `50/s` and `0.5/s`.
pub fn per_second(rate: f64) -> String {
    format!("{}/s", if rate < 1_000.0 { round_rate(rate) } else { rate.round() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_demands_are_met_and_large_ones_share_the_rest_equally() {
        let split = |demands: &[f64]| {
            Vec::from_iter(fair_split(100.0, demands).into_iter().map(round_rate))
        };
        assert_eq!(split(&[10.0, 500.0, f64::INFINITY]), [10.0, 45.0, 45.0]);
        assert_eq!(split(&[0.0, 1e6, 0.0]), [1.0, 98.0, 1.0]);
        assert_eq!(split(&[0.0; 4]), [25.0; 4]);
        assert_eq!(split(&[]), [0.0; 0]);
        // What nobody demands is headroom for the busy, and then for the idle.
        assert_eq!(split(&[41.0, 11.0, 0.0]), [78.6, 20.4, 1.0]);
        assert_eq!(split(&[11.0, 0.0, 0.0]), [60.0, 20.0, 20.0]);
    }

    #[test]
    fn any_demands_get_positive_shares_that_add_up_to_the_total() {
        let demands = [0.0, 1e-9, 0.3, 7.0, 1e12, f64::INFINITY, f64::NAN];
        for total in [0.001, 1.0, 50.0, 1e9] {
            for (from, to) in (0..7).flat_map(|from| (from..7).map(move |to| (from, to))) {
                let shares = fair_split(total, &demands[from..=to]);
                assert!(shares.iter().all(|share| *share > 0.0), "{shares:?}");
                assert!((shares.iter().sum::<f64>() / total - 1.0).abs() < 1e-9, "{shares:?}");
            }
        }
    }

    #[test]
    fn a_rate_is_written_in_few_digits() {
        let written = [50.0, 1.0 / 60.0, 12_345.6].map(per_second);
        assert_eq!(written, ["50/s", "0.01667/s", "12346/s"]);
    }
}
