template <class T, int Count> struct Array { T items[Count]; };
template <class T, int Count> __global__ void total(const Array<T, Count>* in, T* out) {
  T sum = 0;
  for (T item : in[threadIdx.x].items) sum += item;
  out[threadIdx.x] = sum;
}
template __global__ void total(const Array<float, 8>*, float*);
template __global__ void total(const Array<long, 3>*, long*);
