struct Node {
  Node* next;
  __device__ explicit Node(Node* next) : next(next) {}
  __device__ static void* operator new(size_t size) { return malloc(size); }
  __device__ static void operator delete(void* node) { free(node); }
};
__global__ void push(Node** head) {
  delete head[1];
  *head = new Node(*head);
}
