package example;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;

/** Checks Keys against docs/key-vectors.json, whose path is the argument. */
public final class Vectors {
  public static void main(String[] words) throws IOException {
    JsonNode vectors = Keys.JSON.readTree(new File(words[0]));
    for (JsonNode vector : vectors) {
      try {
        var keys = Keys.keys(Keys.all(vector, "template"), vector.get("schema"),
            vector.get("arguments"), vector.get("principal"));
        if (!keys.equals(Keys.all(vector, "key"))) throw new AssertionError(vector.get("case") + " gave " + keys);
        for (var count : vector.get("partitions").properties()) {
          expect(vector, count.getValue(), Keys.partition(keys.get(0), Integer.parseInt(count.getKey())));
        }
      } catch (Keys.Refusal refusal) {
        expect(vector, vector.path("refusal"), refusal.code);
      }
    }
    System.out.println(vectors.size() + " vectors pass");
  }

  private static void expect(JsonNode vector, JsonNode expected, Object got) {
    if (expected.isMissingNode() || !expected.asText().equals(got.toString())) {
      throw new AssertionError(vector.get("case") + " gave " + got);
    }
  }
}
