// Calls fill.c through JNI, once a child process and a null pointer have tried the JVM's own launcher and signals.
public class Fill {
  static native int fill();

  public static void main(String[] arguments) throws Exception {
    new ProcessBuilder("true").start().waitFor();
    try {
      System.getProperty("no such property").length();
    } catch (NullPointerException expected) {
      System.load(arguments[0]);
    }
    System.exit(fill());
  }
}
