"""What a voice says when a session has no words of its own for the occasion. A model wrote the translations."""

from typing import NamedTuple


class StockPhrases(NamedTuple):
    holding: str
    # After a response has failed, and while a tool takes too long. Each says how to go on.
    failure: str
    delay: str
    # To a phone's caller who has fallen silent.
    still_there: str
    # For a secret parameter, with its label in place of the braces; and before that, after a wrong number of digits.
    key_in: str
    wrong_length: str
    # After a tool or a delegate has failed; and then before a transfer, or in place of that before hanging up.
    did_not_work: str
    transfer: str
    goodbye: str
    # After a gap in the caller's audio, after a transfer that nobody has taken, and on a voicemail.
    line_broke: str
    transfer_failed: str
    voicemail: str


class BriefingPhrases(NamedTuple):
    """For the target of a warm transfer, in this order. A value takes the place of the braces."""

    opening: str
    name: str
    number: str
    # The model's reason, or else the caller's own words.
    reason: str
    quote: str
    joining: str
    press_key: str


NO_PHRASES = StockPhrases._make("" for _ in StockPhrases._fields)
BY_LANGUAGE = {
    "en": StockPhrases(
        "One moment.",
        "Sorry, something went wrong on my side. Please say that again, or try later.",
        "Sorry, this is taking longer than it should. You can keep waiting, or ask me something else.",
        "Are you still there?",
        "Please enter your {} on the keypad, and then press the hash key.",
        "That was not the right number of digits.",
        "Sorry, that did not work.",
        "I will put you through to a colleague.",
        "Sorry, I cannot help with that now. Goodbye.",
        "Sorry, the line broke up. Could you say all of that again?",
        "Sorry, nobody could take your call just now. Is there anything else that I can do?",
        "Hello, this is an automated call. We could not reach you. Please call us back. Goodbye.",
    ),
    "es": StockPhrases(
        "Un momento.",
        "Lo siento, he tenido un problema. Repítalo, por favor, o inténtelo más tarde.",
        "Lo siento, esto está tardando demasiado. Puede seguir esperando o pedirme otra cosa.",
        "¿Sigue ahí?",
        "Marque su {} en el teclado y pulse almohadilla.",
        "El número de dígitos no es correcto.",
        "Lo siento, no ha sido posible.",
        "Le paso con otra persona.",
        "Lo siento, ahora no puedo ayudarle con eso. Adiós.",
        "Perdón, se ha cortado la línea. ¿Puede repetirlo todo?",
        "Lo siento, nadie ha podido atender su llamada. ¿Puedo hacer algo más por usted?",
        "Hola, esta es una llamada automática. No hemos podido localizarle. Por favor, devuélvanos la llamada. Adiós.",
    ),
    "fr": StockPhrases(
        "Un instant.",
        "Pardon, j'ai rencontré un problème. Veuillez répéter, ou réessayer plus tard.",
        "Pardon, cela prend plus de temps que prévu. Vous pouvez patienter, ou me demander autre chose.",
        "Êtes-vous toujours là ?",
        "Saisissez votre {} sur le clavier, puis appuyez sur dièse.",
        "Le nombre de chiffres n'est pas le bon.",
        "Pardon, cela n'a pas fonctionné.",
        "Je vous passe un collègue.",
        "Pardon, je ne peux pas vous aider pour le moment. Au revoir.",
        "Pardon, la ligne a été coupée. Pouvez-vous tout répéter ?",
        "Pardon, personne n'a pu prendre votre appel. Puis-je faire autre chose pour vous ?",
        "Bonjour, ceci est un appel automatique. Nous n'avons pas pu vous joindre. Merci de nous rappeler. Au revoir.",
    ),
    "de": StockPhrases(
        "Einen Moment.",
        "Entschuldigung, bei mir ist etwas schiefgegangen. Bitte wiederholen Sie das, oder versuchen Sie es später.",
        "Entschuldigung, das dauert länger als gedacht. Sie können warten oder mich etwas anderes fragen.",
        "Sind Sie noch da?",
        "Bitte geben Sie über die Tastatur ein: {}. Drücken Sie dann die Rautetaste.",
        "Die Anzahl der Ziffern stimmt nicht.",
        "Entschuldigung, das hat nicht geklappt.",
        "Ich verbinde Sie weiter.",
        "Leider kann ich Ihnen dabei gerade nicht helfen. Auf Wiederhören.",
        "Entschuldigung, die Verbindung war unterbrochen. Können Sie das bitte ganz wiederholen?",
        "Leider konnte gerade niemand Ihren Anruf annehmen. Kann ich sonst etwas für Sie tun?",
        "Guten Tag, dies ist ein automatischer Anruf. Wir haben Sie nicht erreicht. Bitte rufen Sie uns zurück.",
    ),
    "it": StockPhrases(
        "Un momento.",
        "Mi scusi, ho avuto un problema. Può ripetere, oppure riprovare più tardi.",
        "Mi scusi, ci vuole più tempo del previsto. Può attendere, oppure chiedermi altro.",
        "È ancora in linea?",
        "Digiti sulla tastiera: {}. Poi prema cancelletto.",
        "Il numero di cifre non è corretto.",
        "Mi scusi, non è stato possibile.",
        "Le passo un collega.",
        "Mi scusi, al momento non posso aiutarla. Arrivederci.",
        "Mi scusi, la linea si è interrotta. Può ripetere tutto?",
        "Mi dispiace, nessuno ha potuto rispondere. Posso fare altro per lei?",
        "Buongiorno, questa è una chiamata automatica. Non l'abbiamo trovata. La preghiamo di richiamarci.",
    ),
    "pt": StockPhrases(
        "Um momento.",
        "Desculpe, tive um problema. Repita, por favor, ou tente mais tarde.",
        "Desculpe, isto demora mais do que devia. Pode esperar, ou pedir outra coisa.",
        "Ainda está aí?",
        "Digite no teclado: {}. Depois, prima a tecla cardinal.",
        "O número de dígitos não está correto.",
        "Desculpe, não foi possível.",
        "Vou transferir a sua chamada.",
        "Desculpe, não posso ajudar com isso agora. Até logo.",
        "Desculpe, a ligação falhou. Pode repetir tudo?",
        "Desculpe, ninguém pôde atender agora. Posso ajudar com mais alguma coisa?",
        "Olá, esta é uma chamada automática. Não conseguimos falar consigo. Por favor, ligue de volta.",
    ),
    "nl": StockPhrases(
        "Een ogenblik.",
        "Sorry, er ging bij mij iets mis. Zeg het nog eens, of probeer het later opnieuw.",
        "Sorry, dit duurt langer dan verwacht. U kunt wachten, of me iets anders vragen.",
        "Bent u er nog?",
        "Toets uw {} in, en sluit af met een hekje.",
        "Het aantal cijfers klopt niet.",
        "Sorry, dat is niet gelukt.",
        "Ik verbind u door.",
        "Sorry, daar kan ik u nu niet mee helpen. Tot ziens.",
        "Sorry, de verbinding viel weg. Kunt u dat helemaal herhalen?",
        "Sorry, er kon nu niemand opnemen. Kan ik nog iets anders voor u doen?",
        "Hallo, dit is een automatische oproep. We konden u niet bereiken. Wilt u ons terugbellen?",
    ),
    "zh": StockPhrases(
        "请稍等。",
        "抱歉。我这边出了点问题。请再说一遍或稍后再试。",
        "抱歉。这次用时比较长。您可以继续等待或问我别的问题。",
        "请问您还在吗",
        "请用键盘输入您的{}。按井号键结束。",
        "输入的位数不正确。",
        "抱歉。操作没有成功。",
        "我为您转接。",
        "抱歉。现在无法为您办理。再见。",
        "抱歉。刚才线路中断了。请您完整地再说一遍。",
        "抱歉。现在无人接听。请问还有什么可以帮您",
        "您好。这是自动语音来电。我们未能联系到您。请给我们回电。再见。",
    ),
    "ja": StockPhrases(
        "少々お待ちください。",
        "申し訳ありません、問題が起きました。もう一度おっしゃるか、後ほどお試しください。",
        "申し訳ありません、時間がかかっています。このままお待ちいただくか、別のご用件をどうぞ。",
        "もしもし、聞こえますか。",
        "{}をキーで入力し、最後にシャープを押してください。",
        "桁数が正しくありません。",
        "申し訳ありません、うまくいきませんでした。",
        "担当者におつなぎします。",
        "申し訳ありません、ただいま対応できません。失礼いたします。",
        "申し訳ありません、回線が途切れました。最初からもう一度お願いします。",
        "申し訳ありません、ただいま担当者が電話に出られません。ほかにご用件はありますか。",
        "こちらは自動音声のお電話です。折り返しご連絡をお願いいたします。",
    ),
}
BRIEFINGS = {
    "en": BriefingPhrases(
        "Hello, this is an automated assistant, with a call for you.",
        "The name is {}.",
        "The number is {}.",
        "The reason: {}.",
        "They said: {}.",
        "I am connecting you now.",
        "Press 1 to take the call.",
    ),
    "es": BriefingPhrases(
        "Hola, soy un asistente automático y tengo una llamada para usted.",
        "El nombre es {}.",
        "El número es {}.",
        "El motivo: {}.",
        "Ha dicho: {}.",
        "Le paso la llamada.",
        "Pulse 1 para atender la llamada.",
    ),
    "fr": BriefingPhrases(
        "Bonjour, ici un assistant automatique, avec un appel pour vous.",
        "Le nom est {}.",
        "Le numéro est le {}.",
        "Le motif : {}.",
        "La personne a dit : {}.",
        "Je vous mets en relation.",
        "Tapez 1 pour prendre l'appel.",
    ),
    "de": BriefingPhrases(
        "Guten Tag, hier ist ein automatischer Assistent mit einem Anruf für Sie.",
        "Der Name ist {}.",
        "Die Nummer ist {}.",
        "Der Grund: {}.",
        "Gesagt wurde: {}.",
        "Ich verbinde Sie jetzt.",
        "Drücken Sie die 1, um den Anruf anzunehmen.",
    ),
    "it": BriefingPhrases(
        "Buongiorno, sono un assistente automatico e ho una chiamata per lei.",
        "Il nome è {}.",
        "Il numero è {}.",
        "Il motivo: {}.",
        "Ha detto: {}.",
        "Le passo la chiamata.",
        "Prema 1 per rispondere.",
    ),
    "pt": BriefingPhrases(
        "Olá, sou um assistente automático e tenho uma chamada para si.",
        "O nome é {}.",
        "O número é {}.",
        "O motivo: {}.",
        "A pessoa disse: {}.",
        "Vou passar a chamada.",
        "Prima 1 para atender.",
    ),
    "nl": BriefingPhrases(
        "Hallo, dit is een automatische assistent met een oproep voor u.",
        "De naam is {}.",
        "Het nummer is {}.",
        "De reden: {}.",
        "De beller zei: {}.",
        "Ik verbind u nu door.",
        "Toets 1 om de oproep aan te nemen.",
    ),
    "zh": BriefingPhrases(
        "您好。我是自动语音助手。有一通电话找您。",
        "姓名是{}。",
        "号码是{}。",
        "事由是{}。",
        "对方说。{}。",
        "现在为您接通。",
        "接听请按1。",
    ),
    "ja": BriefingPhrases(
        "自動音声アシスタントです。お電話をお取り次ぎします。",
        "お名前は{}です。",
        "電話番号は{}です。",
        "ご用件は、{}。",
        "お客様のお言葉は、{}。",
        "おつなぎします。",
        "お受けになる場合は1を押してください。",
    ),
}
