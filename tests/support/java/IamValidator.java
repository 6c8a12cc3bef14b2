import java.net.URI;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Takes an unexpired token of Amazon's signer that names one access key. It does not check the signature. */
public class IamValidator implements AuthenticateCallbackHandler {
    private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    public void handle(Callback[] callbacks) {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback validation) {
                validate(validation);
            }
        }
    }

    private void validate(OAuthBearerValidatorCallback validation) {
        URI url = URI.create(new String(Base64.getUrlDecoder().decode(validation.tokenValue())));
        Map<String, String> query = new HashMap<>();
        for (String pair : url.getQuery().split("&")) {
            query.put(pair.split("=")[0], pair.split("=", 2)[1]);
        }
        var signed = LocalDateTime.parse(query.get("X-Amz-Date"), DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmss'Z'"));
        long expiresMs = 1000 * (signed.toEpochSecond(ZoneOffset.UTC) + Long.parseLong(query.get("X-Amz-Expires")));
        boolean known = query.get("X-Amz-Credential").matches("dummy-key/\\d+/eu-west-1/kafka-cluster/aws4_request");
        if (known && expiresMs > System.currentTimeMillis()) {
            validation.token(new Token(validation.tokenValue(), Set.of(), expiresMs, "dummy", null));
        } else {
            validation.error("invalid_token", null, null);
        }
    }

    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> entries) {}

    public void close() {}
}
