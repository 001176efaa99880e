// Calls fill.c through cgo.
package main

// int fill(void);
import "C"
import "os"

func main() { os.Exit(int(C.fill())) }
