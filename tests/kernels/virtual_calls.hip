struct Shape { __device__ virtual float area() const = 0; };
struct Square : Shape { float side; __device__ float area() const override { return side * side; } };
struct Circle : Shape { float radius; __device__ float area() const override { return 3.14f * radius * radius; } };
__global__ void make(Square* square, Circle* circle) { *square = Square(); *circle = Circle(); }
__global__ void measure(Shape** shapes, float* out) {
  Square square;
  square.side = *out;
  *out = (threadIdx.x ? shapes[threadIdx.x] : &square)->area();
}
