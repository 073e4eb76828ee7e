__global__ void interpret(const unsigned char* code, long* stack) {
  for (int top = 0;; code++) {
    switch (*code) {
      case 0: return;
      case 1: stack[++top] = code[1]; break;
      case 2: top--; stack[top] += stack[top + 1]; break;
      case 3: top--; stack[top] %= stack[top + 1]; break;
      default: stack[top] = -stack[top];
    }
  }
}
