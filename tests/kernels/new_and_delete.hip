struct Node {
  Node* next;
  __device__ explicit Node(Node* next) : next(next) {}
};
__global__ void push(Node** head) {
  delete head[1];
  *head = new Node(*head);
}
