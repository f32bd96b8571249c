//! Bytes as a function of the size of a batch: a line or a parabola through measured points.

/// A square term counts if it makes at least this share of the last point's bytes.
const LEAST_SQUARE_SHARE: f64 = 0.002;

/// A size, and the bytes at that size.
type Point = (f64, f64);

/// The bytes at one point of a step, for any size.
#[derive(Clone, Debug)]
pub struct Curve {
    /// At least two points, in rising order of size.
    points: Vec<Point>,
    is_quadratic: bool,
}

fn slope((x0, y0): Point, (x1, y1): Point) -> f64 {
    (y1 - y0) / (x1 - x0)
}

/// The coefficient of the square, in the parabola through the last three points.
fn square_coefficient(points: &[Point]) -> f64 {
    match *points {
        [.., a, b, c] => (slope(b, c) - slope(a, b)) / (c.0 - a.0),
        _ => 0.0,
    }
}

/// Follows the last two points, or with `is_quadratic` the last three, to `size`.
fn extend(points: &[Point], is_quadratic: bool, size: f64) -> f64 {
    let [.., b, c] = *points else { return 0.0 };
    let square = match is_quadratic {
        true => square_coefficient(points).max(0.0),
        false => 0.0,
    };
    c.1 + (size - c.0) * (slope(b, c).max(0.0) + square * (size - b.0))
}

impl Curve {
    /// The curve of a sum of tensors, in which any bend is a real square. `points` are sizes with
    /// their bytes, and the sizes rise. With one point, all of its bytes are taken to grow.
    pub fn of_sum(points: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let points = points.into_iter().map(|(x, y)| (x as f64, y as f64));
        let mut points: Vec<Point> = points.collect();
        while points.len() < 2 {
            points.insert(0, (0.0, 0.0));
        }
        Self {
            points,
            is_quadratic: true,
        }
    }

    /// The curve of the highest of several sums. It is a parabola only if it bends steadily, or if
    /// some sum of the same step is known to [have a square](Self::has_square).
    pub fn of_peak(points: impl IntoIterator<Item = (u64, u64)>, has_square: bool) -> Self {
        let mut curve = Self::of_sum(points);
        curve.is_quadratic = has_square || curve.bends_steadily();
        curve
    }

    /// The bytes at a size. Among the measured sizes, it follows the nearest points.
    pub fn at(&self, size: u64) -> u64 {
        let smaller = self.points.partition_point(|point| point.0 < size as f64);
        let nearest = &self.points[..(smaller + 1).clamp(2, self.points.len())];
        extend(nearest, self.is_quadratic, size as f64) as u64
    }

    /// Whether it is extended as a parabola.
    pub fn is_quadratic(&self) -> bool {
        self.is_quadratic
    }

    /// Whether its last three points bend by more than noise does.
    pub fn has_square(&self) -> bool {
        self.square_share() > LEAST_SQUARE_SHARE
    }

    /// The bytes that were added between the last two sizes.
    pub fn last_growth(&self) -> u64 {
        match self.points[..] {
            [.., before, last] => (last.1 - before.1) as u64,
            _ => 0,
        }
    }

    /// The share of the last point's bytes that grows with the square of the size.
    pub fn square_share(&self) -> f64 {
        let (size, bytes) = self.points[self.points.len() - 1];
        square_coefficient(&self.points) * size * size / bytes.max(1.0)
    }

    /// By what share the last point exceeds the parabola through the three before it. A size of 1
    /// can skip copies that all others need, so this is `None` until there are four more points.
    pub fn excess_over_parabola(&self) -> Option<f64> {
        let [_, .., a, b, c, last] = self.points[..] else {
            return None;
        };
        Some(last.1 / extend(&[a, b, c], true, last.0).max(1.0) - 1.0)
    }

    /// Whether the last three points bend as much as the three before. A peak also bends once where
    /// a tensor that grows overtakes one that doesn't, and that is no sign of a square.
    fn bends_steadily(&self) -> bool {
        let before = square_coefficient(&self.points[..self.points.len() - 1]);
        let change = square_coefficient(&self.points) / before - 1.0;
        self.has_square() && change.abs() < 0.1
    }
}
