-- Simulates particles, then sorts, bins and clusters them. Futhark makes one HIP program of it all.

type point = (f32, f32, f32)

def add ((a, b, c): point) ((x, y, z): point) : point = (a + x, b + y, c + z)
def scale (by: f32) ((x, y, z): point) : point = (by * x, by * y, by * z)
def gap (p: point) (q: point) : point = add q (scale (-1) p)
def norm2 ((x, y, z): point) : f32 = x * x + y * y + z * z

def step [n] (points: [n]point) : [n]point =
  let pull p q = scale (1 / f32.sqrt (norm2 (gap p q) + 0.01) ** 3) (gap p q)
  in map (\p -> add p (scale 0.01 (reduce_comm add (0, 0, 0) (map (pull p) points)))) points

def sort_by_bit [n] (keys: [n]u32) (bit: i32) : [n]u32 =
  let ones = map (\key -> i64.i32 (u32.get_bit bit key)) keys
  let ones_so_far = scan (+) 0 ones
  let zeros = n - i64.sum ones
  let place i one seen = if one == 1 then zeros + seen - 1 else i - seen
  in scatter (copy keys) (map3 place (iota n) ones ones_so_far) keys

def nearest [k] (centres: [k]point) (p: point) : i64 =
  let closer (i, a) (j, b) = if a < b || (a == b && i < j) then (i, a) else (j, b)
  in (reduce_comm closer (0, f32.inf) (zip (iota k) (map (\c -> norm2 (gap p c)) centres))).0

def product [n] [m] [p] (a: [n][m]f32) (b: [m][p]f32) : [n][p]f32 =
  map (\row -> map (\column -> f32.sum (map2 (*) row column)) (transpose b)) a

def blur [n] (grid: [n][n]f32) : [n][n]f32 =
  let at i j = grid[i % n, j % n]
  in tabulate_2d n n (\i j -> (at (i - 1) j + at (i + 1) j + at i (j - 1) + at i (j + 1)) / 4)

#[incremental_flattening(no_intra)]
entry main (n: i64) =
  let start = tabulate n (\i -> let t = f32.i64 i in (f32.sin t, f32.cos t, f32.log (t + 1)))
  let points = iterate 3 step start
  let keys = loop keys = map (norm2 >-> f32.to_bits) points for bit < 32 do sort_by_bit keys bit
  let sizes = hist (+) 0i32 8 (map (nearest (take 8 points)) points) (replicate n 1)
  let distances = map (\p -> map (\q -> f32.exp (-norm2 (gap p q))) points) points
  let diffused = blur (#[sequential_inner] product distances distances)
  in (keys[0], sizes, f32.maximum (flatten diffused))
